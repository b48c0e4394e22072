# ingot_add_model(<name> MODEL <path> [OPTIONS <flags of `ingot build`>...])
#
# Adds a static library <name> whose header is <name>.h. It is built again when the model changes.

# The command that was installed with this file comes first, then that of an active environment.
get_filename_component(_ingot_packages "${CMAKE_CURRENT_LIST_DIR}/../../../.." ABSOLUTE)
find_program(INGOT_EXECUTABLE ingot
  HINTS
    "${_ingot_packages}/../../../bin"  # lib/python3.x/site-packages
    "${_ingot_packages}/../../Scripts"  # Lib/site-packages
    "${_ingot_packages}/../Scripts"  # A user's site-packages on Windows
    "${_ingot_packages}/bin"  # pip install --target
    "${_ingot_packages}/../.venv"  # A checkout
    ENV VIRTUAL_ENV
    ENV CONDA_PREFIX
  PATH_SUFFIXES bin Scripts
  NO_CMAKE_FIND_ROOT_PATH
  DOC "The ingot command")
unset(_ingot_packages)
if(NOT INGOT_EXECUTABLE)
  set(Ingot_FOUND FALSE)
  set(Ingot_NOT_FOUND_MESSAGE "the ingot command was not found; set INGOT_EXECUTABLE to it")
  return()
endif()

# The target that the toolchain compiles for, or nothing if that is simply this machine.
function(_ingot_target result language)
  set(processor "${CMAKE_SYSTEM_PROCESSOR}")
  if(APPLE AND CMAKE_OSX_ARCHITECTURES)
    list(LENGTH CMAKE_OSX_ARCHITECTURES count)
    if(count GREATER 1)
      message(FATAL_ERROR "a model is built for one architecture, not ${CMAKE_OSX_ARCHITECTURES}")
    endif()
    set(processor "${CMAKE_OSX_ARCHITECTURES}")
  elseif(MSVC)
    set(processor "${CMAKE_${language}_COMPILER_ARCHITECTURE_ID}")
  elseif(NOT CMAKE_CROSSCOMPILING)
    set(${result} "" PARENT_SCOPE)
    return()
  elseif(CMAKE_${language}_COMPILER_TARGET)
    set(processor "${CMAKE_${language}_COMPILER_TARGET}")
  elseif(NOT processor)
    execute_process(COMMAND "${CMAKE_${language}_COMPILER}" -dumpmachine OUTPUT_VARIABLE processor)
  endif()
  string(TOLOWER "${processor}" processor)
  string(REGEX MATCH "^[a-z0-9_]+" processor "${processor}")
  string(REGEX REPLACE "^(amd64|x64)$" "x86_64" processor "${processor}")
  string(REGEX REPLACE "^arm64$" "aarch64" processor "${processor}")
  string(TOLOWER "${CMAKE_SYSTEM_NAME}" system)

  if(system MATCHES "^(emscripten|wasi)$")
    set(target "wasm32-${system}")
  elseif(system STREQUAL "android")
    set(target "${processor}-linux-android")
  elseif(system STREQUAL "darwin")
    string(REPLACE "aarch64" "arm64" target "macos-${processor}")
  elseif(system STREQUAL "ios" AND CMAKE_OSX_SYSROOT MATCHES "[Ss]imulator")
    set(target "${processor}-apple-ios14.0-simulator")
  elseif(system STREQUAL "ios")
    set(target "${processor}-apple-ios")
  elseif(MINGW)
    set(target "${processor}-w64-windows-gnu")
  elseif(system STREQUAL "windows")
    set(target "${processor}-pc-windows-msvc")
  elseif(system MATCHES "^generic")
    set(target "${processor}-none-elf")
  else()
    set(target "${processor}-unknown-${system}")
  endif()
  set(${result} "${target}" PARENT_SCOPE)
endfunction()

function(ingot_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "MODEL" "OPTIONS")
  if(NOT ARG_MODEL OR ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: ingot_add_model(<name> MODEL <path> [OPTIONS <flags>...])")
  endif()

  get_filename_component(model "${ARG_MODEL}" ABSOLUTE)
  set(sources "${model}")
  if(IS_DIRECTORY "${model}")
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${model}/saved_model.pb*" "${model}/variables.*")
  endif()

  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if("C" IN_LIST languages)
    set(language C)
  else()
    set(language CXX)
  endif()
  if(NOT ARG_OPTIONS MATCHES "--target")
    _ingot_target(target ${language})
    if(target)
      list(APPEND ARG_OPTIONS --target "${target}")
    endif()
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/ingot_${name}")
  if(WIN32)
    set(object "${folder}/${name}.obj")
  else()
    set(object "${folder}/${name}.o")
  endif()
  add_custom_command(
    OUTPUT "${object}" "${folder}/${name}.h"
    COMMAND "${INGOT_EXECUTABLE}" build "${model}" -o "${folder}/${name}" ${ARG_OPTIONS}
    DEPENDS ${sources} "${INGOT_EXECUTABLE}"
    COMMENT "Compiling the model ${name}"
    VERBATIM)

  add_library(${name} STATIC "${object}" "${folder}/${name}.h")
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE ${language})
  target_include_directories(${name} INTERFACE "$<BUILD_INTERFACE:${folder}>")
  if(ARG_OPTIONS MATCHES "--threads")
    find_package(Threads REQUIRED)
    target_link_libraries(${name} INTERFACE Threads::Threads)
  endif()
endfunction()
