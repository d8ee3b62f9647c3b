"""The `hjb` command."""
