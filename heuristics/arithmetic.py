"""Powers of two, which tile searches are made of."""


def halvings(start: int, least: int = 1) -> list[int]:
    """`start`, half of it and so on, rounding down, while at least `least`."""
    return [start >> shift for shift in range(start.bit_length()) if start >> shift >= least]


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def power_of_two_at_least(number: int) -> int:
    return 1 << (number - 1).bit_length()


def power_of_two_at_most(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def power_of_two_within(number: int, least: int, most: int) -> int:
    return power_of_two_at_most(min(max(number, least), most))
