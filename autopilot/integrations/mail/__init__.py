"""`source: imap`: reading mail over IMAP, and replying over SMTP."""
