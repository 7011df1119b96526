# Sources that the build writes.

# Run as a script, this file writes the source that embeds the helpers.
if(CMAKE_SCRIPT_MODE_FILE)
  set(code "#include \"nnferry/torch/helpers.h\"\n\nstd::vector<std::string_view> nnferry::pytorch::helper_sources() {\n  return {\n")
  foreach(path IN LISTS INPUTS)
    file(READ "${path}" text)
    string(APPEND code "R\"python(${text})python\",\n")
  endforeach()
  file(WRITE "${OUTPUT}" "${code}  };\n}\n")
  return()
endif()

# Embeds the Python helpers that generated code may call.
function(nnferry_embed_helpers result)
  file(GLOB inputs CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/nnferry/torch/helpers/*.py")
  set(output "${PROJECT_BINARY_DIR}/helper_sources.cpp")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" "-DINPUTS=${inputs}" "-DOUTPUT=${output}" -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS ${inputs} "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    VERBATIM)
  set(${result} "${output}" PARENT_SCOPE)
endfunction()

# Defines `add_all_ops` for one format: it calls `add_NAME_ops` of each file `ops/NAME.cpp`. A static library would drop
# files that registered themselves.
function(nnferry_list_operator_families folder namespace result)
  file(GLOB families CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/nnferry/${folder}/ops/*.cpp")
  foreach(path IN LISTS families)
    get_filename_component(family "${path}" NAME_WE)
    string(APPEND declarations "void add_${family}_ops(Registry& registry);\n")
    string(APPEND calls "  add_${family}_ops(registry);\n")
  endforeach()
  set(output "${PROJECT_BINARY_DIR}/${folder}_families.cpp")
  file(CONFIGURE OUTPUT "${output}" CONTENT
       "namespace nnferry::${namespace} {\nclass Registry;\n${declarations}void add_all_ops(Registry& registry) {\n${calls}}\n}\n")
  set(${result} "${output}" PARENT_SCOPE)
endfunction()
