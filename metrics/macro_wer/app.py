"""The metric's page on the Hub."""

from pathlib import Path

import evaluate

metric = evaluate.load(str(Path(__file__).with_name("macro_wer.py")))
demo = metric.build_widget(Path(__file__).with_name("README.md").read_text(encoding="utf-8"))

if __name__ == "__main__":
    demo.launch()
