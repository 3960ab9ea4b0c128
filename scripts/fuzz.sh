#!/usr/bin/env bash
# Runs libFuzzer on the parsers of checkpoints and exports, for this many seconds.
set -euo pipefail
seconds=$1 build=build/fuzz fixture=tests/python/fixtures/checkpoint-v1
mkdir -p $build/corpus
clang++ -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Iinclude -Isrc \
  tests/fuzz/target.cpp src/checkpoint/{json,json_parser,json_reader,header,manifest,manifest_text}.cpp \
  src/checkpoint/{names,sealed_format}.cpp src/serve/{export_manifest,row_encoding}.cpp \
  src/table/options.cpp src/base/xxh64.cpp -o $build/target

tail -n +2 $fixture/keyrow.json >$build/corpus/manifest
tail -n +2 tests/python/fixtures/export-v1/keyrow-export.json >$build/corpus/export
for file in $fixture/*.safetensors; do
  head -c $((8 + $(od -An -tu4 -N4 "$file"))) "$file" | tail -c +9 >"$build/corpus/${file##*-}"
done
$build/target -max_total_time="$seconds" -max_len=8192 -artifact_prefix=$build/ -verbosity=0 \
  -print_final_stats=1 $build/corpus
