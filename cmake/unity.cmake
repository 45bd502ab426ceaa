# Compiles the files of each folder as one, as most of a file's time goes into the same templates.
# So two files of a folder cannot have private things of one name.
function(tensorkeep_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    get_filename_component(folder ${source} DIRECTORY)
    get_filename_component(group ${folder} NAME)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TENSORKEEP_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()
