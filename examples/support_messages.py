"""Writes made-up messages to a shop, as FOLDER/train.csv and FOLDER/held_out.csv.

    python examples/support_messages.py FOLDER

Each message comes from a template. It turns down one remedy and asks for another, which is its
label, so counting words cannot tell the label. No client and no product is in both tables.
"""

import argparse
import csv
import random
from pathlib import Path

REMEDIES = {
    "refund": ["a refund", "my money back", "a full repayment"],
    "repair": ["a repair", "it fixed", "it mended"],
    "replacement": ["a replacement", "a new one", "it exchanged"],
}
FAULTS = ["My {} is broken.", "The {} stopped working.", "This {} came damaged.", "Faulty {}!"]
REQUESTS = [
    "I want {yes}, not {no}.",
    "I don't want {no}, I want {yes}.",
    "I'd like {yes} rather than {no}.",
    "I don't need {no}. I'd like {yes}.",
    "I need {yes}. I don't want {no}.",
    "You offered {no}, but I need {yes}.",
]
TRAIN = "kettle lamp phone printer toaster drill camera watch fan radio laptop blender"
HELD_OUT = "heater speaker bicycle monitor"
MESSAGES_PER_CLIENT = 48


def write_table(path: Path, products: list[str]) -> None:
    """Writes a client for each product, which has its own mix of labels."""
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["client", "text", "label"])
        for product in products:
            draw = random.Random(product)
            mix = [draw.uniform(1, 3) for _ in REMEDIES]
            for label in draw.choices(list(REMEDIES), mix, k=MESSAGES_PER_CLIENT):
                other = draw.choice([name for name in REMEDIES if name != label])
                yes, no = draw.choice(REMEDIES[label]), draw.choice(REMEDIES[other])
                fault = draw.choice(FAULTS).format(product)
                request = draw.choice(REQUESTS).format(yes=yes, no=no)
                table.writerow([f"{product}-shop", f"{fault} {request}", label])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes two small tables of labelled text.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    write_table(folder / "train.csv", TRAIN.split())
    write_table(folder / "held_out.csv", HELD_OUT.split())
