"""`undome` with other timeouts, which the first argument gives as JSON."""

import json
import sys
from functools import partial

from undome import serving
from undome.runtime.jobs import Timeouts
from undome_cli.main import main

serving.run_service = partial(serving.run_service, timeouts=Timeouts(**json.loads(sys.argv.pop(1))))
main()
