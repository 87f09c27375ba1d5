"""The command line. A command is a function of the parsed options and the settings by dotted name."""
