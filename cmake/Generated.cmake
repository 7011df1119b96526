# Sources that the build writes.

# Run as a script, this file writes the source that embeds INPUTS.
if(CMAKE_SCRIPT_MODE_FILE)
  set(code "#include \"${HEADER}\"\n\nstd::vector<std::string_view> ${FUNCTION}() {\n  return {\n")
  foreach(path IN LISTS INPUTS)
    file(READ "${path}" text)
    string(APPEND code "R\"embedded(${text})embedded\",\n")
  endforeach()
  file(WRITE "${OUTPUT}" "${code}  };\n}\n")
  return()
endif()

# Defines `function`, which `header` declares, to return the texts of the files under src/nnferry that match `pattern`.
# Appends the source to the list `sources`.
function(nnferry_embed sources pattern header function)
  file(GLOB inputs CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/nnferry/${pattern}")
  string(MAKE_C_IDENTIFIER "${function}" name)
  set(output "${PROJECT_BINARY_DIR}/${name}.cpp")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" "-DINPUTS=${inputs}" "-DOUTPUT=${output}" "-DHEADER=nnferry/${header}"
            "-DFUNCTION=nnferry::${function}" -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS ${inputs} "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    VERBATIM)
  set(${sources} ${${sources}} "${output}" PARENT_SCOPE)
endfunction()

# Defines `add_all_ops` for one format: it calls `add_NAME_ops` of each file `ops/NAME.cpp`. A static library would drop
# files that registered themselves. Appends the source to the list `sources`.
function(nnferry_list_operator_families sources folder namespace class)
  file(GLOB families CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/nnferry/${folder}/ops/*.cpp")
  foreach(path IN LISTS families)
    get_filename_component(family "${path}" NAME_WE)
    string(APPEND declarations "void add_${family}_ops(${class}& registry);\n")
    string(APPEND calls "  add_${family}_ops(registry);\n")
  endforeach()
  string(MAKE_C_IDENTIFIER "${folder}" name)
  set(output "${PROJECT_BINARY_DIR}/${name}_families.cpp")
  file(CONFIGURE OUTPUT "${output}" CONTENT
       "namespace nnferry::${namespace} {\nclass ${class};\n${declarations}void add_all_ops([[maybe_unused]] ${class}& registry) {\n${calls}}\n}\n")
  set(${sources} ${${sources}} "${output}" PARENT_SCOPE)
endfunction()

# Compiles a `.proto` file under src/nnferry. Its header is included by the same path. Appends the source to the list
# `sources`.
function(nnferry_compile_proto sources path)
  string(REGEX REPLACE "\\.proto$" ".pb" stem "${PROJECT_BINARY_DIR}/generated/nnferry/${path}")
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/generated")
  add_custom_command(
    OUTPUT "${stem}.cc" "${stem}.h"
    COMMAND protobuf::protoc "--cpp_out=${PROJECT_BINARY_DIR}/generated" -I. "nnferry/${path}"
    DEPENDS "${PROJECT_SOURCE_DIR}/src/nnferry/${path}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/src" VERBATIM)
  set_source_files_properties("${stem}.cc" PROPERTIES COMPILE_OPTIONS "-w;$<$<NOT:$<BOOL:${NNFERRY_SANITIZE}>>:-O1>")
  set(${sources} ${${sources}} "${stem}.cc" PARENT_SCOPE)
endfunction()

# Compiles a FlatBuffers schema under src/nnferry to `NAME_generated.h`, which is included by the same path. Appends the
# header to the list `sources`.
function(nnferry_compile_flatbuffers sources path)
  string(REGEX REPLACE "\\.fbs$" "_generated.h" header "${PROJECT_BINARY_DIR}/generated/nnferry/${path}")
  get_filename_component(folder "${header}" DIRECTORY)
  add_custom_command(
    OUTPUT "${header}"
    COMMAND "${FLATC}" --cpp --reflect-names -o "${folder}" "${PROJECT_SOURCE_DIR}/src/nnferry/${path}"
    DEPENDS "${PROJECT_SOURCE_DIR}/src/nnferry/${path}" VERBATIM)
  set(${sources} ${${sources}} "${header}" PARENT_SCOPE)
endfunction()
