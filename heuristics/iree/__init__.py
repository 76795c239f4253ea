"""The tiling rules of IREE's SPIR-V backend (github.com/iree-org/iree), from 2021 and April 2023."""
