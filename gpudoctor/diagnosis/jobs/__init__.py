"""Jobs that hang, die or fail: live, watched or in a log."""
