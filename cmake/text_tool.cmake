# Builds cli/tokenize/text into the program, as the bytes of a zip file that Python can run.
set(folder ${PROJECT_SOURCE_DIR}/cli/tokenize/text)
set(archive ${PROJECT_BINARY_DIR}/generated/text_tool.zip)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${folder} ${folder}/*.py)
foreach(module IN LISTS modules)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${module})
endforeach()
execute_process(COMMAND ${CMAKE_COMMAND} -E tar cf ${archive} --format=zip --mtime=2020-01-01 ${modules}
  WORKING_DIRECTORY ${folder} COMMAND_ERROR_IS_FATAL ANY)
file(READ ${archive} bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
file(CONFIGURE OUTPUT generated/text_tool.inc CONTENT "@bytes@" @ONLY)
