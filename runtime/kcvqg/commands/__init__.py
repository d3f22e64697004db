"""The subcommands of `kcvqg`, a module each."""
