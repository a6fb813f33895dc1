"""The subcommands. Every start imports them all, so each imports slow modules only when it runs."""
