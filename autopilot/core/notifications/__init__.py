"""Notifications: Apprise, a webhook, the desktop and the bell."""
