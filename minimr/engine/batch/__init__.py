"""Batches of key-value pairs as Arrow columns: conversion, key order and grouping."""
