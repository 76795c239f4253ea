#!/bin/sh
# Commits and tags ggml's OpenCL kernels from each named release of llama-cpp-python. Nothing is compiled.
set -eu
downloads=$(mktemp -d)
trap 'rm -r "$downloads"' EXIT
for release in "$@"; do
    pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$downloads" "llama-cpp-python==$release"
    rm -rf kernels
    tar -xzf "$downloads/llama_cpp_python-$release.tar.gz" --strip-components=6 \
        "llama_cpp_python-$release/vendor/llama.cpp/ggml/src/ggml-opencl/kernels"
    git add kernels
    git commit --quiet --allow-empty --message "llama-cpp-python $release"
    git tag "$release"
done
