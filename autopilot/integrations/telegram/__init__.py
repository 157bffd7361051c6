"""A Telegram bot as a control channel."""
