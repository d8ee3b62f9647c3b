"""`hjb converge`: a convergence study of the fitted model."""

import click

from hjb.cli.commands.arguments import Options, select_options, translate_argument_names
from hjb.cli.commands.inputs import fit_model, read_input
from hjb.cli.commands.outputs import print_status, resolve_output_paths
from hjb.studies import converge

_STUDY_ARGUMENT_NAMES = ("refine", "values", "against", "limit", "scheme", "order", "grid", "points")
_OUTPUT_STEM = "convergence"


def run_command(options: Options) -> None:
    """Run the study, print its table, and write it as CSV, as LaTeX and as a figure."""
    output_directory = resolve_output_paths(options, _OUTPUT_STEM).table.parent
    fitted = fit_model(read_input(options), options)
    with translate_argument_names(_STUDY_ARGUMENT_NAMES, level="sublevel"):
        study = converge(
            fitted.model,
            fitted.penalty,
            fitted.data,
            time=options["at"],
            level=options["sublevel"],
            progress=True,
            **select_options(options, _STUDY_ARGUMENT_NAMES),
        )
    click.echo(f"\n{study!r}\n")
    written_paths = study.save(output_directory, _OUTPUT_STEM, figure_format=options["format"])
    print_status("Wrote", ", ".join(map(str, written_paths)))
