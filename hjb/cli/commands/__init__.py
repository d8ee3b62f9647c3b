"""One module for each subcommand, with a `run_command(options)`, and the steps that they share."""
