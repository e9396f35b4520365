2026-12-29 11:22:05 [FATAL] This fastdup version is deprecated, please reinstall from pypi using `pip install fastdup`
