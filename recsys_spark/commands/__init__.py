"""What each command does and prints. Each function takes the parsed options, and the settings by dotted name."""
