cmake_minimum_required(VERSION 3.20)
project(keyhole_msgs)
include(compat/interfaces.cmake)

# Where these are absent, wire-compatible ones go into this package's prefix. They are not packages of the
# workspace, because colcon refuses a workspace that also holds the real ones.
include(ExternalProject)
foreach(name crtk_msgs tf2_msgs)
  find_package(${name} QUIET)
  string(FIND "${${name}_DIR}" "${CMAKE_INSTALL_PREFIX}/share" ours)
  if(NOT ${name}_FOUND OR ours EQUAL 0)
    ExternalProject_Add(compatible_${name}
      SOURCE_DIR "${PROJECT_SOURCE_DIR}/compat/${name}"
      CMAKE_ARGS
        "-DCMAKE_INSTALL_PREFIX=${CMAKE_INSTALL_PREFIX}"
        "-DCMAKE_BUILD_TYPE=${CMAKE_BUILD_TYPE}"
        "-DPython3_EXECUTABLE=${Python3_EXECUTABLE}"
        -DBUILD_TESTING=OFF)
  endif()
endforeach()
