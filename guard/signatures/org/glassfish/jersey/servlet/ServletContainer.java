package org.glassfish.jersey.servlet;

public class ServletContainer {}
