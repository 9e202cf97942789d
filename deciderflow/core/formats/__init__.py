"""The files that deciderflow stores, each as a frozen model."""
