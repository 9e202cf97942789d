"""Turn labelled examples into automated decisions."""
