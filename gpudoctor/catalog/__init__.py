"""What we know: Xids, error codes and messages, and how to recognise them in a line."""
