"""What `fetch` prints."""


def show(locations: list[str]) -> None:
    print(*locations, sep="\n")
