if(NNFERRY_SANITIZE OR NNFERRY_FUZZ)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  # Optimising instrumented code takes five times as long as compiling it.
  target_compile_options(nnferry PUBLIC ${sanitizers} -O0 -g1)
  set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS "")
  target_link_options(nnferry PUBLIC ${sanitizers})
  target_precompile_headers(nnferry PRIVATE <algorithm> <filesystem> <functional> <map> <memory> <set> <unordered_map>
                            <variant> <fmt/format.h>)
endif()

if(NNFERRY_FUZZ)
  # ONNX's parser, checker and inference see what a file holds, so they are watched too.
  target_compile_options(nnferry_onnx PRIVATE -fsanitize=address,fuzzer-no-link -O0)
  target_compile_options(nnferry PRIVATE -fsanitize=fuzzer-no-link)

  add_library(fuzz_mutate OBJECT tests/fuzz/mutate.cpp)
  target_link_libraries(fuzz_mutate PUBLIC protobuf::libprotobuf-lite)

  function(nnferry_fuzzer name graph weights)
    add_executable(fuzz_${name} tests/fuzz/convert.cpp)
    target_compile_definitions(fuzz_${name} PRIVATE GRAPH_FILE="${graph}" WEIGHTS_FILE="${weights}")
    target_link_libraries(fuzz_${name} PRIVATE nnferry fuzz_mutate)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endfunction()
  nnferry_fuzzer(onnx model.onnx model.onnx.data)
  nnferry_fuzzer(paddle_legacy model.pdmodel model.pdiparams)
  nnferry_fuzzer(paddle_pir model.json model.pdiparams)
  nnferry_fuzzer(tflite model.tflite unused)
  nnferry_fuzzer(mxnet model-symbol.json model-0000.params)
endif()
