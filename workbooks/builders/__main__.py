"""`python -m workbooks.builders [NAME]...` builds the named examples again, or all of them."""

import sys
from pathlib import Path

from workbooks.builders import EXAMPLES, build_workbook

for name in sys.argv[1:] or EXAMPLES:
    print(build_workbook(EXAMPLES[name], Path(__file__).parent.parent / f"{name}.xlsx"))
