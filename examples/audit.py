#!/usr/bin/env python3
"""A listener that appends one line to an audit file for each change.

Start the server with `--listener-dir examples`, and then:

    CREATE ASYNCEVENTLISTENER audit (LISTENERCLASS 'audit.py' INITPARAMS 'path=audit.log' MANUALSTART false);
"""

import json
import os
import sys
from typing import Any


def answer(request: dict[str, Any], status: str, **details: object) -> None:
    print(json.dumps({"id": request["id"], "status": status, **details}), flush=True)


def describe(event: dict[str, Any]) -> str:
    row = event["after_image"] or event["before_image"]
    fields = [event["sequence"], event["change_op"], event["object_name"], event["key"], row]
    return json.dumps(fields, ensure_ascii=False) + "\n"


def main() -> None:
    requests = map(json.loads, sys.stdin.buffer)
    init = next(requests)
    if "path" not in init["params"]:
        answer(init, "retry", error="INITPARAMS lacks path=...")
        return
    with open(init["params"]["path"], "a", encoding="utf-8") as audit:
        answer(init, "ok")
        for request in requests:
            if request["type"] == "close":
                break
            audit.writelines(map(describe, request["events"]))
            # The server forgets a batch once it is answered, so it must be safe first.
            audit.flush()
            os.fsync(audit.fileno())
            answer(request, "ok")


if __name__ == "__main__":
    main()
