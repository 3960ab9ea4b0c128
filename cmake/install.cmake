# The package that find_package(keyrow) finds.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/keyrow)
install(TARGETS keyrow EXPORT keyrow-targets)
install(DIRECTORY include/keyrow DESTINATION include)
install(EXPORT keyrow-targets NAMESPACE keyrow:: DESTINATION ${package_dir})
write_basic_package_version_file(keyrow-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/keyrow-config.cmake.in keyrow-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/keyrow-config.cmake ${PROJECT_BINARY_DIR}/keyrow-config-version.cmake
        DESTINATION ${package_dir})
