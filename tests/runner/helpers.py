from pathlib import Path

MODELS = Path(__file__).with_name("models.py")


def place_of(comment):
    """`models.py:LINE` of the line that holds a comment."""
    lines = MODELS.read_text().splitlines()
    return f"models.py:{next(number for number, line in enumerate(lines, 1) if line.endswith(f'# {comment}'))}"


def said(analysis):
    return " ".join(finding.text for finding in analysis.findings)
