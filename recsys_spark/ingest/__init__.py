"""From files and tables to typed events and items. Every guess about a file is here."""
