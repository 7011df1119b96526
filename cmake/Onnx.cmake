# Builds ONNX's C++ library from the sources that the pinned `onnx` wheel ships. Distributions' copies are too old.
set(NNFERRY_ONNX_VERSION 1.24.0)

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.metadata as m; d = m.distribution('onnx'); print(d.version, d.locate_file('onnx'), sep=';')"
  OUTPUT_VARIABLE onnx_wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT onnx_wheel MATCHES "^${NNFERRY_ONNX_VERSION};")
  message(FATAL_ERROR "nnferry compiles the sources in ONNX's wheel. Install it with:\n"
                      "  ${Python_EXECUTABLE} -m pip install onnx==${NNFERRY_ONNX_VERSION}")
endif()
list(GET onnx_wheel 1 onnx_wheel_dir)

# pip's build environment has another path each time; a copy keeps rebuilds incremental and ccache warm.
set(onnx_root "${CMAKE_BINARY_DIR}/onnx-${NNFERRY_ONNX_VERSION}")
file(GLOB_RECURSE onnx_files RELATIVE "${onnx_wheel_dir}"
     "${onnx_wheel_dir}/*.cc" "${onnx_wheel_dir}/*.h" "${onnx_wheel_dir}/*.proto")
foreach(name IN LISTS onnx_files)
  get_filename_component(folder "${onnx_root}/onnx/${name}" DIRECTORY)
  file(MAKE_DIRECTORY "${folder}")
  file(COPY_FILE "${onnx_wheel_dir}/${name}" "${onnx_root}/onnx/${name}" ONLY_IF_DIFFERENT)
endforeach()

block()
  set(ONNX_VERSION ${NNFERRY_ONNX_VERSION})
  string(REPLACE "." ";" parts ${ONNX_VERSION})
  list(POP_FRONT parts ONNX_VERSION_MAJOR ONNX_VERSION_MINOR ONNX_VERSION_PATCH)
  file(READ "${onnx_wheel_dir}/common/version.h.in" template)
  file(CONFIGURE OUTPUT "${onnx_root}/onnx/common/version.h" CONTENT "${template}" @ONLY)
endblock()

if(MINGW AND CMAKE_CROSSCOMPILING) # Its header's name is in lower case.
  file(CONFIGURE OUTPUT "${onnx_root}/Windows.h" CONTENT "#include <windows.h>\n")
endif()

# The lookup tables of DequantizePacked come only as Python. This makes C++ initializers of them.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c [[
import runpy, sys
for name, (width, levels, bits, text) in runpy.run_path(sys.argv[1])["CODEBOOKS"].items():
    print('{"%s", %d, {%s}, %d, "%s"},' % (name, width, ", ".join(map(str, levels)), bits, text))
]] "${onnx_wheel_dir}/reference/ops/_gguf_codebooks.py"
  OUTPUT_VARIABLE onnx_codebooks COMMAND_ERROR_IS_FATAL ANY)
file(CONFIGURE OUTPUT "${onnx_root}/onnx/gguf_codebooks.inc" CONTENT "${onnx_codebooks}" @ONLY)

set(onnx_protos onnx/onnx-ml onnx/onnx-operators-ml onnx/onnx-data)
list(TRANSFORM onnx_protos APPEND .proto OUTPUT_VARIABLE onnx_proto_files)
list(TRANSFORM onnx_protos PREPEND "${onnx_root}/")
list(TRANSFORM onnx_protos APPEND .pb.cc OUTPUT_VARIABLE onnx_generated_sources)
list(TRANSFORM onnx_protos APPEND .pb.h OUTPUT_VARIABLE onnx_generated_headers)
add_custom_command(
  OUTPUT ${onnx_generated_sources} ${onnx_generated_headers}
  COMMAND protobuf::protoc --cpp_out=. -I. ${onnx_proto_files}
  WORKING_DIRECTORY "${onnx_root}" VERBATIM)

list(FILTER onnx_files INCLUDE REGEX "\\.cc$")
list(REMOVE_ITEM onnx_files cpp2py_export.cc)
list(TRANSFORM onnx_files PREPEND "${onnx_root}/onnx/")
add_library(nnferry_onnx STATIC ${onnx_files} ${onnx_generated_sources} ${onnx_generated_headers})
target_include_directories(nnferry_onnx SYSTEM PUBLIC "$<BUILD_INTERFACE:${onnx_root}>")
target_compile_definitions(nnferry_onnx PUBLIC ONNX_ML=1 ONNX_NAMESPACE=onnx ONNX_USE_LITE_PROTO=1 __ONNX_NO_DOC_STRINGS)
# Nearly all of it is schema tables that run once: more optimisation only lengthens the build.
target_compile_options(nnferry_onnx PRIVATE -O1 -g0 -w)
if(MINGW) # The C library that it links lacks this function.
  set_source_files_properties("${onnx_root}/onnx/defs/parser.cc" PROPERTIES COMPILE_OPTIONS "-D_strtof_l(a,b,c)=strtof(a,b)")
endif()
target_link_libraries(nnferry_onnx PUBLIC protobuf::libprotobuf-lite)
