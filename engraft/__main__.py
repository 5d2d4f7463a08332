from graftio.launch import launch


def main() -> None:
    launch("engraft")


if __name__ == "__main__":
    main()
