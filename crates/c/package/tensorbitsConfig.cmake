# Defines tensorbits::tensorbits, the shared library, and tensorbits::static.

if(TARGET tensorbits::tensorbits)
  return()
endif()
get_filename_component(_tensorbits_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(tensorbits::tensorbits SHARED IMPORTED)
set_target_properties(tensorbits::tensorbits PROPERTIES
  IMPORTED_LOCATION "${_tensorbits_prefix}/lib/libtensorbits${CMAKE_SHARED_LIBRARY_SUFFIX}"
  INTERFACE_INCLUDE_DIRECTORIES "${_tensorbits_prefix}/include")

set(_tensorbits_system_libraries @SYSTEM_LIBRARIES@)
add_library(tensorbits::static STATIC IMPORTED)
set_target_properties(tensorbits::static PROPERTIES
  IMPORTED_LOCATION "${_tensorbits_prefix}/lib/libtensorbits.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_tensorbits_prefix}/include"
  INTERFACE_LINK_LIBRARIES "${_tensorbits_system_libraries}")

unset(_tensorbits_prefix)
unset(_tensorbits_system_libraries)
