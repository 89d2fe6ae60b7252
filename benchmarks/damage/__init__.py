"""Small models of many kinds, with damaged and good variants of each, which bench must tell apart."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
