"""One package per external service. No other code talks to these services."""

import sys

# httpx would import its command-line interface and rich, which doubles its import time.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
