"""The circuit from edition 4 on, whose pins only the host's last four layers see."""
