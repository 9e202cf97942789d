from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
SAMPLE = CHECKOUT / "data" / "tickets.csv"
STARTUP = Path(__file__).with_name("startup")
