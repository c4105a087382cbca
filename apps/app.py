"""Starts the app, as `ort-workbench ui` does and with the same flags.

python apps/app.py --port 7861
gradio apps/app.py -- --port 7861
"""

import sys

from workbench.ui.cli import main

if __name__ == "__main__":
    sys.argv[1:1] = ["ui"]
    main()
