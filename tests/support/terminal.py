"""Running the command on a real pseudo-terminal."""

import fcntl
import os
import select
import termios


class Terminal:
    def __init__(self, driver, *arguments):
        self._keyboard, screen = os.openpty()
        self.process = driver.start(
            *arguments,
            stdin=screen,
            stdout=screen,
            stderr=screen,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )
        os.close(screen)
        self._seen, self._answered = b"", 0

    @property
    def text(self):
        return self._seen.decode().replace("\r\n", "\n")

    def _read(self):
        assert select.select([self._keyboard], [], [], 90)[0], f"it went silent:\n{self.text}"
        try:
            chunk = os.read(self._keyboard, 4096)
        except OSError:
            return False
        self._seen += chunk
        return bool(chunk)

    def answer(self, prompt, keys):
        while prompt.encode() not in self._seen[self._answered :]:
            assert self._read(), f"it ended without {prompt!r}:\n{self.text}"
        self._answered = len(self._seen)
        os.write(self._keyboard, keys.encode())

    def finish(self):
        while self._read():
            pass
        os.close(self._keyboard)
        assert "Traceback" not in self.text
        return self.process.wait()
