from graftio.launch import launch


def main() -> None:
    launch("graftcert", failure=2)


if __name__ == "__main__":
    main()
