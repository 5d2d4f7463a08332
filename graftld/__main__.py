from graftio.launch import launch


def main() -> None:
    launch("graftld")


if __name__ == "__main__":
    main()
