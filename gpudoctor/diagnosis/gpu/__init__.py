"""The GPU itself: its tests, memory errors, links, heat, speed and Xids."""
