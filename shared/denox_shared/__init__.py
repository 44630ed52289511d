"""What the gateway, the simulator and the cloud must agree on."""

import os

# onnxruntime reads this at import, and reports to its maker without it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
