"""The catheter's console: the fluoroscopy panel, its controls, and keys that act for as long as they are held.

It is a page of its own, behind the arms' gate, because viser reports no key's release and takes W, A, S and D for
its camera.
"""

import contextlib
import errno
import io
import json
import threading
import time
from collections import deque
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, Field, ValidationError
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import Server, serve

from keyhole.console.access import Gate
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats
from keyhole.loop.catheter_controls import DEFAULT_FEED_M_PER_S, HELD_KEYS, PRESSED_KEYS, from_keys

STALE_S = 0.25  # a page repeats its keys; one that falls silent holds none
PERIOD_S = 0.02
MAX_MESSAGE_BYTES = 2000
PORTS = 100


class _Said(BaseModel):
    seen: bool = False
    keys: list[str] | None = None
    feed: Annotated[float, Field(ge=0.001, le=0.06)] = DEFAULT_FEED_M_PER_S
    words: Annotated[str, Field(max_length=80)] = ""


class FluoroscopyPanel:
    def __init__(self, host: str, port: int) -> None:
        self._gate, self._words = Gate(host), deque[str](maxlen=50)
        self._pages: set[Any] = set()
        self._held: tuple[Floats, float, object] = np.zeros(8), 0.0, None  # and when, and on which page
        self._newest: dict[object, str | bytes] = {}
        self._server = self._open(host, port)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        shown, token = f"[{host}]" if ":" in host else host, self._gate.token
        self.address = f"http://{shown}:{self._server.socket.getsockname()[1]}/" + (f"?token={token}" if token else "")

    def _open(self, host: str, port: int) -> Server:
        for tried in range(port, port + PORTS):
            try:
                return serve(
                    self._converse,
                    host,
                    tried,
                    process_request=lambda connection, request: self._gate.answer(connection, request, self._page),
                    max_size=MAX_MESSAGE_BYTES,
                    compression=None,
                    close_timeout=1,
                )
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise InputError(f"the console cannot listen on {host}: {error.strerror}") from None
        raise InputError(f"the console found no free port from {port} on")

    def _page(self, connection: Any, request: Any) -> Any:
        if request.headers.get("Upgrade"):
            return None
        page = Path(__file__).with_name("catheter_panel.html").read_text(encoding="utf-8")
        keys = json.dumps({"held": list(HELD_KEYS), "pressed": PRESSED_KEYS})
        response = connection.respond(HTTPStatus.OK, page.replace("KEYS_FROM_KEYHOLE", keys))
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "text/html; charset=utf-8"
        return response

    def _converse(self, page: Any) -> None:
        """More is sent only when all has been shown, so a slow page skips frames and never falls behind."""
        sent, unseen = dict[object, object](), 0
        self._pages.add(page)
        try:
            with contextlib.suppress(ConnectionClosed, ValidationError):
                while True:
                    with contextlib.suppress(TimeoutError):
                        self._hear(page, said := _Said.model_validate_json(page.recv(PERIOD_S)))
                        unseen -= said.seen
                    for key, data in list(self._newest.items()) if unseen <= 0 else ():
                        if sent.get(key) is not data:
                            page.send(data)
                            sent[key], unseen = data, unseen + 1
        finally:
            self._pages.discard(page)

    def _hear(self, page: object, said: _Said) -> None:
        if said.words:
            self._words.append(said.words)
        now_s = time.monotonic()
        if said.keys is not None and (self._held[2] is page or not self.velocities(now_s).any()):
            self._held = from_keys(said.keys, said.feed), now_s, page

    @property
    def watched(self) -> bool:
        return bool(self._pages)

    def velocities(self, now_s: float) -> Floats:
        velocities, then_s, page = self._held
        return velocities if now_s - then_s < STALE_S and page in self._pages else np.zeros(8)

    def words(self) -> Iterator[str]:
        while self._words:
            yield self._words.popleft()

    def tell(self, state: dict[str, Any]) -> None:
        self._newest["state"] = json.dumps(state)

    def show(self, plane: int, pixels: NDArray[np.uint8]) -> None:
        """`pixels` have one channel or three. A frame is its plane's number, and then a JPEG."""
        data = io.BytesIO()
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(data, "JPEG", quality=88)
        self._newest[plane] = bytes([plane]) + data.getvalue()

    def close(self) -> None:
        for page in list(self._pages):
            page.close()
        self._server.shutdown()
