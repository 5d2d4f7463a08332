from graftio.launch import launch


def main() -> None:
    launch("graftc")


if __name__ == "__main__":
    main()
