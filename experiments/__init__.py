"""The scripts and files behind the figures in the manual."""
