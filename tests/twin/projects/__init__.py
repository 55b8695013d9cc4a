"""The work: published packages' sources, made into repositories as their users have them."""

from . import dotenv, minimist, pnpm, vite, walkdir

PROJECTS = [minimist.PROJECT, vite.PROJECT, pnpm.PROJECT, dotenv.PROJECT, walkdir.PROJECT]
