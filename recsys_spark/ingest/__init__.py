"""From files and tables to typed events and items. All format detection is here."""
