"""What a user can set. Importing this folder loads nothing, so that `--help` stays quick."""
