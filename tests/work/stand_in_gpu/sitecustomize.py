"""With STAND_IN_SLOW_WRITES, a frame is read well after it was handed over."""

import os
import time

if os.environ.get("STAND_IN_SLOW_WRITES"):
    from vidpack.store.staging import StagedClips

    put = StagedClips.put

    def put_late(*arguments):
        time.sleep(0.03)
        put(*arguments)

    StagedClips.put = put_late
